"""What kernels are specialised on: scalar functions, and the views they read and write through."""
