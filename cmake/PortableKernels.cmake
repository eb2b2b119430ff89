# The portable kernels that generated C++ is made of.
