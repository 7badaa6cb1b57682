"""The back end for convolutions, registered modules and GPUs. Nothing else in the core imports torch."""
