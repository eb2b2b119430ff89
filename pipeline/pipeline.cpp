// Runs a model package from image to answer.
