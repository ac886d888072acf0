# The chart's values for the tutorial.
scope:
  namespaces: [tutorial]   # leave every other namespace alone
injection:
  enabled: true            # add the extension to the clusters of labelled namespaces
idleActions:
  enabled: true            # allow the controller to end idle clusters
replicas: 1

# These timers suit a tutorial. Leave them out of a real install.
extraArgs:
- --retry-after=30m        # keep a gate in place while you look at it; the default is 60s
- --steady-room=3s         # move workers back soon after quota is free; the default is 15s
- --idle-grace=3s          # end an expired cluster soon; the default is 30s
