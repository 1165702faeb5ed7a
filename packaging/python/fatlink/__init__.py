"""Holds fatlink's CMake package where scikit-build-core looks. The program is among the environment's scripts."""
