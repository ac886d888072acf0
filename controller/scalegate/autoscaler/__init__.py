"""The extension of Ray's autoscaler. It runs in the head pod, on the user's Ray and Python 3.10 or later."""
