"""The simulated cluster: its clock, Ray and KubeRay as models, and scalegate's own rules driven by them."""
