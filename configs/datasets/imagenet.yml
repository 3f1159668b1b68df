# OpenOOD's ImageNet-1k benchmark. Paths are relative to --data-root.
dataset:
  name: imagenet
  num_classes: 1000
  pre_size: 256
  image_size: 224
  interpolation: bilinear
  normalization_type: imagenet
  train: {data_dir: images_largescale, imglist_pth: benchmark_imglist/imagenet/train_imagenet.txt}
  val: {data_dir: images_largescale, imglist_pth: benchmark_imglist/imagenet/val_imagenet.txt}
  test: {data_dir: images_largescale, imglist_pth: benchmark_imglist/imagenet/test_imagenet.txt}

ood_dataset:
  val: {data_dir: images_largescale, imglist_pth: benchmark_imglist/imagenet/val_openimage_o.txt}
  nearood:
    datasets: [ssb_hard, ninco]
    ssb_hard: {data_dir: images_largescale, imglist_pth: benchmark_imglist/imagenet/test_ssb_hard.txt}
    ninco: {data_dir: images_largescale, imglist_pth: benchmark_imglist/imagenet/test_ninco.txt}
  farood:
    datasets: [inaturalist, textures, openimage_o]
    inaturalist: {data_dir: images_largescale, imglist_pth: benchmark_imglist/imagenet/test_inaturalist.txt}
    textures: {data_dir: images_classic, imglist_pth: benchmark_imglist/imagenet/test_textures.txt}
    openimage_o: {data_dir: images_largescale, imglist_pth: benchmark_imglist/imagenet/test_openimage_o.txt}

# The `csid` that --fsood adds. ImageNet-C's files are cropped already.
full_spectrum:
  datasets: [imagenet_v2, imagenet_c, imagenet_r]
  imagenet_v2: {data_dir: images_largescale, imglist_pth: benchmark_imglist/imagenet/test_imagenet_v2.txt}
  imagenet_c: {data_dir: images_largescale, imglist_pth: benchmark_imglist/imagenet/test_imagenet_c.txt, pre_size: 224}
  imagenet_r: {data_dir: images_largescale, imglist_pth: benchmark_imglist/imagenet/test_imagenet_r.txt}

board:
  sizes: {imagenet: 45000, ssb_hard: 49000, ninco: 5879, inaturalist: 10000, textures: 5160, openimage_o: 15869}
  shifted_sizes: {imagenet_v2: 10000, imagenet_c: 10000, imagenet_r: 30000}
  archives: [imagenet_1k, ssb_hard, ninco, inaturalist, texture, openimage_o]
  shifted_archives: [imagenet_v2, imagenet_c, imagenet_r]
  train_size: 1281167
  results: imagenet1k_ood.csv
  shifted_results: imagenet1k_fsood.csv
  classifier: torchvision:resnet50
  description: torchvision ckpt
  overlaps: [imagenet200, imagenet_1k, tin]
