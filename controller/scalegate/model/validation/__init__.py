"""What KubeRay, Kueue, Ray and the API server refuse in a spec. It is worked out once, when that is read."""
