"""Access to the Kubernetes API, for the controller and the commands alike."""
