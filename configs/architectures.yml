# The networks whose checkpoints `--classifier` recognises. The first that fits is taken.
#   build:   module:function, called with the number of classes; by default, torchvision's
#   head:    the weight that has a row for each class
#   marker:  a weight that tells it from most others
#   width:   the weight whose rows give a second argument
#   board:   its name on OpenOOD's leaderboard
#   openood: the class in openood.networks that has the same layers
ResNet18_32x32:
  build: openood_diffnb.classifiers.resnet:ResNet18
  head: fc.weight
  marker: layer2.0.shortcut.0.weight
  width: conv1.weight
  board: ResNet18
  openood: ResNet18_32x32
LeNet:
  build: openood_diffnb.classifiers.lenet:LeNet
  head: fc.weight
  marker: classifier1.weight
  openood: LeNet
resnet18: {head: fc.weight, marker: layer4.1.conv2.weight, board: ResNet18, openood: ResNet18_224x224}
resnet34: {head: fc.weight, marker: layer4.2.conv2.weight, board: ResNet34}
resnet50: {head: fc.weight, marker: layer4.2.conv3.weight, board: ResNet50, openood: ResNet50}
resnet101: {head: fc.weight, marker: layer3.22.conv3.weight, board: ResNet101}
vit_b_16: {head: heads.head.weight, marker: class_token, board: ViT-B/16}
swin_t: {head: head.weight, marker: features.7.1.attn.qkv.weight, board: Swin-T}
regnet_y_16gf: {head: fc.weight, marker: trunk_output.block1.block1-0.proj.0.weight, board: RegNet_Y_16GF}
