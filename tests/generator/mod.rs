//! Generates kernel objects like those of Tensile.
