path: null # a folder with a subfolder of pictures per class; for a named set, where its files lie
name: null # fashion_mnist, mnist or cifar10
size: 32 # the side, in pixels, that a folder's pictures are brought to
val_share: 0.1 # of the training images of each class
test_share: 0.1 # where the data has no test split of its own
batch_size: 64 # over all devices
shift: 2 # move training images by up to this many pixels
flip: true # mirror half of them
