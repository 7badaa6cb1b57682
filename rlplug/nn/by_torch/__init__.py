"""This is the back end for images, registered modules and GPUs. Nothing else in the core imports torch."""
