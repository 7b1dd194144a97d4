"""Running the model over many images, and keeping what it gave."""
