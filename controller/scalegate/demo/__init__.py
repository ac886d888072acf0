"""The story that `scalegate demo` tells, on real Kueue, KubeRay and Ray."""
