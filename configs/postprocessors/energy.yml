postprocessor:
  name: energy
  APS_mode: false
  postprocessor_args:
    temperature: 1.0
