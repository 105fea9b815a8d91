"""Operations on a `Batch`. Each has a reference implementation and, for training on a CPU, a kernel with autograd."""
