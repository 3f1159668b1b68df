# OpenOOD's CIFAR-100 benchmark. Paths are relative to --data-root.
dataset:
  name: cifar100
  num_classes: 100
  pre_size: 32
  image_size: 32
  interpolation: bilinear
  normalization_type: cifar100
  train: {data_dir: images_classic, imglist_pth: benchmark_imglist/cifar100/train_cifar100.txt}
  val: {data_dir: images_classic, imglist_pth: benchmark_imglist/cifar100/val_cifar100.txt}
  test: {data_dir: images_classic, imglist_pth: benchmark_imglist/cifar100/test_cifar100.txt}

ood_dataset:
  val: {data_dir: images_classic, imglist_pth: benchmark_imglist/cifar100/val_tin.txt}
  nearood:
    datasets: [cifar10, tin]
    cifar10: {data_dir: images_classic, imglist_pth: benchmark_imglist/cifar100/test_cifar10.txt}
    tin: {data_dir: images_classic, imglist_pth: benchmark_imglist/cifar100/test_tin.txt}
  farood:
    datasets: [mnist, svhn, texture, places365]
    mnist: {data_dir: images_classic, imglist_pth: benchmark_imglist/cifar100/test_mnist.txt}
    svhn: {data_dir: images_classic, imglist_pth: benchmark_imglist/cifar100/test_svhn.txt}
    texture: {data_dir: images_classic, imglist_pth: benchmark_imglist/cifar100/test_texture.txt}
    places365: {data_dir: images_classic, imglist_pth: benchmark_imglist/cifar100/test_places365.txt}

board:
  sizes: {cifar100: 9000, cifar10: 10000, tin: 6526, mnist: 70000, svhn: 26032, texture: 5640, places365: 33773}
  train_size: 50000
  archives: [cifar10, cifar100, tin, mnist, svhn, texture, places365]
  results: cifar100.csv
  classifier: cifar100_resnet18_32x32_base_e100_lr0.1_default
  classifier_archive: cifar100_res18_v1.5
  description: 100 epochs
  overlaps: [cifar100c]
