"""Read tables and photos into image sets and concept packs, and check them before an audit."""
