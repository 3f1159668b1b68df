"""One interface, with the UNet, the class head, the exact denoiser and the pair behind it."""
