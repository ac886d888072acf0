# Keeps three tasks running on the cluster `train`, until you delete it. It fails if any task is lost.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: work
  namespace: tutorial
spec:
  clusterSelector:
    ray.io/cluster: train
  submissionMode: HTTPMode
  entrypoint: |
    python -c '
    import time
    import ray

    @ray.remote(num_cpus=1, max_retries=0)
    def task():
        time.sleep(3)

    running = [task.remote() for _ in range(3)]
    while True:
        done, running = ray.wait(running)
        ray.get(done)
        running.append(task.remote())
    '
