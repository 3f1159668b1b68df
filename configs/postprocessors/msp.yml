postprocessor:
  name: msp
  APS_mode: false
