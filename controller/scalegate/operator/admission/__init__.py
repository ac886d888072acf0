"""The admission webhook, which gives the extension to the Ray clusters of labelled namespaces."""
