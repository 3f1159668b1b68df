postprocessor:
  name: knn
  APS_mode: true
  postprocessor_args:
    K: auto
    bank_images: auto
  postprocessor_sweep:
    K_list: [50, 100, 200, 500, 1000]
