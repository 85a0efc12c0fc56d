"""Files that hold one matrix: .npy and .fvecs."""
