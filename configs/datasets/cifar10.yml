# OpenOOD's CIFAR-10 benchmark. Paths are relative to --data-root.
dataset:
  name: cifar10
  num_classes: 10
  pre_size: 32
  image_size: 32
  interpolation: bilinear
  normalization_type: cifar10
  train: {data_dir: images_classic, imglist_pth: benchmark_imglist/cifar10/train_cifar10.txt}
  val: {data_dir: images_classic, imglist_pth: benchmark_imglist/cifar10/val_cifar10.txt}
  test: {data_dir: images_classic, imglist_pth: benchmark_imglist/cifar10/test_cifar10.txt}

ood_dataset:
  val: {data_dir: images_classic, imglist_pth: benchmark_imglist/cifar10/val_tin.txt}
  nearood:
    datasets: [cifar100, tin]
    cifar100: {data_dir: images_classic, imglist_pth: benchmark_imglist/cifar10/test_cifar100.txt}
    tin: {data_dir: images_classic, imglist_pth: benchmark_imglist/cifar10/test_tin.txt}
  farood:
    datasets: [mnist, svhn, texture, places365]
    mnist: {data_dir: images_classic, imglist_pth: benchmark_imglist/cifar10/test_mnist.txt}
    svhn: {data_dir: images_classic, imglist_pth: benchmark_imglist/cifar10/test_svhn.txt}
    texture: {data_dir: images_classic, imglist_pth: benchmark_imglist/cifar10/test_texture.txt}
    places365: {data_dir: images_classic, imglist_pth: benchmark_imglist/cifar10/test_places365.txt}

# The `csid` that --fsood adds. There is no board for it.
full_spectrum:
  datasets: [cifar10c]
  cifar10c: {data_dir: images_classic, imglist_pth: benchmark_imglist/cifar10/test_cifar10c.txt}

board:
  sizes: {cifar10: 9000, cifar100: 9000, tin: 7793, mnist: 70000, svhn: 26032, texture: 5640, places365: 35195}
  train_size: 50000
  archives: [cifar10, cifar100, tin, mnist, svhn, texture, places365]
  shifted_archives: [cifar10c]
  results: cifar10.csv
  classifier: cifar10_resnet18_32x32_base_e100_lr0.1_default
  classifier_archive: cifar10_res18_v1.5
  description: 100 epochs
  overlaps: [cifar10c, cinic10]
