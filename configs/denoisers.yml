# Denoisers that are known by name. The package's own are in its `weights` folder.
#   seen:     the data sets that it was trained on
#   default:  whether `denoiser: auto` takes it for that data set
#   weights:  the hashes by which a copy of it is recognised
google/ddpm-cifar10-32:
  revision: 267b167dc01f0e4e61923ea244e8b988f84deb80
  seen: [cifar10]
  default: true
  weights: [c20221fc0d58848c9d9705bbcf42fdbb3578020147a9d7d3b48b2e2d6da9a0a7]
cifar10-pair:
  stands_for: google/ddpm-cifar10-32+cifar10-small
  conditional: true
  seen: [cifar10]
cifar10-small:
  conditional: true
  seen: [cifar10]
