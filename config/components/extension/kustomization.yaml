# Turns the autoscaler extension on in every RayCluster, RayJob and RayService of a kustomization, and adds
# its ConfigMap. Annotate an object `scalegate.dev/extension: skip` to leave it as it is.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - generated.yaml
  - ../../chart/extension
# Not patches: on a custom resource a merge replaces the user's lists, and a JSON patch needs them to exist.
replacements:
  - source:
      kind: ExtensionSettings
      fieldPath: autoscalerOptions.args
    targets:
      - select: {group: ray.io, kind: RayCluster, annotationSelector: scalegate.dev/extension!=skip}
        fieldPaths: ["spec.autoscalerOptions.args"]
        options: {create: true}
      - select: {group: ray.io, kind: RayJob, annotationSelector: scalegate.dev/extension!=skip}
        fieldPaths: ["spec.rayClusterSpec.autoscalerOptions.args"]
        options: {create: true}
      - select: {group: ray.io, kind: RayService, annotationSelector: scalegate.dev/extension!=skip}
        fieldPaths: ["spec.rayClusterConfig.autoscalerOptions.args"]
        options: {create: true}
  - source:
      kind: ExtensionSettings
      fieldPath: autoscalerOptions.volumeMounts.[name=scalegate-autoscaler]
    targets:
      - select: {group: ray.io, kind: RayCluster, annotationSelector: scalegate.dev/extension!=skip}
        fieldPaths: ["spec.autoscalerOptions.volumeMounts.[name=scalegate-autoscaler]"]
        options: {create: true}
      - select: {group: ray.io, kind: RayJob, annotationSelector: scalegate.dev/extension!=skip}
        fieldPaths: ["spec.rayClusterSpec.autoscalerOptions.volumeMounts.[name=scalegate-autoscaler]"]
        options: {create: true}
      - select: {group: ray.io, kind: RayService, annotationSelector: scalegate.dev/extension!=skip}
        fieldPaths: ["spec.rayClusterConfig.autoscalerOptions.volumeMounts.[name=scalegate-autoscaler]"]
        options: {create: true}
  - source:
      kind: ExtensionSettings
      fieldPath: volumes.[name=scalegate-autoscaler]
    targets:
      - select: {group: ray.io, kind: RayCluster, annotationSelector: scalegate.dev/extension!=skip}
        fieldPaths: ["spec.headGroupSpec.template.spec.volumes.[name=scalegate-autoscaler]"]
        options: {create: true}
      - select: {group: ray.io, kind: RayJob, annotationSelector: scalegate.dev/extension!=skip}
        fieldPaths: ["spec.rayClusterSpec.headGroupSpec.template.spec.volumes.[name=scalegate-autoscaler]"]
        options: {create: true}
      - select: {group: ray.io, kind: RayService, annotationSelector: scalegate.dev/extension!=skip}
        fieldPaths: ["spec.rayClusterConfig.headGroupSpec.template.spec.volumes.[name=scalegate-autoscaler]"]
        options: {create: true}
