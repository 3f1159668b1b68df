"""One interface, with adapters, checkpoint loading and architectures behind it."""
