name: cell_mlp
_target_: my_models.CellMLP
width: 16
