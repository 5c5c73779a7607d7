"""Where the kernels and lessons are, and the copies that learners keep of them."""
