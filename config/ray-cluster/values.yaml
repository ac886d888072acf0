# Written by `make manifests` from what `scalegate enable` adds. Do not edit.
# For KubeRay's ray-cluster chart.
head:
  autoscalerOptions:
    args:
    - |
      # scalegate begin
      sg_zip=/opt/scalegate/scalegate.zip
      sg_python=$(PATH="$(dirname "$(command -v ray)"):$PATH"; command -v python3 || echo python)
      sg_check=$("$sg_python" $sg_zip --check 2>&1 | tail -n 1)
      if [ "$sg_check" = ok ]; then
        KUBERAY_GEN_AUTOSCALER_START_CMD="$sg_python $sg_zip $KUBERAY_GEN_AUTOSCALER_START_CMD"
      else
        echo "WARNING scalegate: cannot load $sg_zip ($sg_check); starting Ray's stock autoscaler" >&2
      fi
      # scalegate end
      exec $KUBERAY_GEN_AUTOSCALER_START_CMD
    volumeMounts:
    - name: scalegate-autoscaler
      mountPath: /opt/scalegate
      readOnly: true
  volumes:
  - name: log-volume
    emptyDir: {}
  - name: scalegate-autoscaler
    configMap:
      name: scalegate-autoscaler
      optional: true
