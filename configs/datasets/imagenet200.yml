# OpenOOD's ImageNet-200 benchmark. Paths are relative to --data-root.
dataset:
  name: imagenet200
  num_classes: 200
  pre_size: 256
  image_size: 224
  interpolation: bilinear
  normalization_type: imagenet
  train: {data_dir: images_largescale, imglist_pth: benchmark_imglist/imagenet200/train_imagenet200.txt}
  val: {data_dir: images_largescale, imglist_pth: benchmark_imglist/imagenet200/val_imagenet200.txt}
  test: {data_dir: images_largescale, imglist_pth: benchmark_imglist/imagenet200/test_imagenet200.txt}

ood_dataset:
  val: {data_dir: images_largescale, imglist_pth: benchmark_imglist/imagenet200/val_openimage_o.txt}
  nearood:
    datasets: [ssb_hard, ninco]
    ssb_hard: {data_dir: images_largescale, imglist_pth: benchmark_imglist/imagenet200/test_ssb_hard.txt}
    ninco: {data_dir: images_largescale, imglist_pth: benchmark_imglist/imagenet200/test_ninco.txt}
  farood:
    datasets: [inaturalist, textures, openimage_o]
    inaturalist: {data_dir: images_largescale, imglist_pth: benchmark_imglist/imagenet200/test_inaturalist.txt}
    textures: {data_dir: images_classic, imglist_pth: benchmark_imglist/imagenet200/test_textures.txt}
    openimage_o: {data_dir: images_largescale, imglist_pth: benchmark_imglist/imagenet200/test_openimage_o.txt}

# The `csid` that --fsood adds. ImageNet-C's files are cropped already.
full_spectrum:
  datasets: [imagenet_v2, imagenet_c, imagenet_r]
  imagenet_v2: {data_dir: images_largescale, imglist_pth: benchmark_imglist/imagenet200/test_imagenet200_v2.txt}
  imagenet_c: {data_dir: images_largescale, imglist_pth: benchmark_imglist/imagenet200/test_imagenet200_c.txt, pre_size: 224}
  imagenet_r: {data_dir: images_largescale, imglist_pth: benchmark_imglist/imagenet200/test_imagenet200_r.txt}

board:
  sizes: {imagenet200: 9000, ssb_hard: 49000, ninco: 5879, inaturalist: 10000, textures: 5160, openimage_o: 15869}
  shifted_sizes: {imagenet_v2: 2000, imagenet_c: 2000, imagenet_r: 30000}
  archives: [imagenet_1k, ssb_hard, ninco, inaturalist, texture, openimage_o]
  shifted_archives: [imagenet_v2, imagenet_c, imagenet_r]
  results: imagenet200_ood.csv
  shifted_results: imagenet200_fsood.csv
  classifier: imagenet200_resnet18_224x224_base_e90_lr0.1_default
  classifier_archive: imagenet200_res18_v1.5
  description: 90 epochs
  overlaps: [imagenet, tin]
