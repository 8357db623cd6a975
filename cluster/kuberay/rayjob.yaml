# Generates MV-Kubric on KubeRay. Change the image and the claim, which must be ReadWriteMany.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: mvkubric
spec:
  # A retry generates only the missing scenes, so losing the head costs only the scenes in progress.
  backoffLimit: 5
  shutdownAfterJobFinishes: true
  entrypoint: >-
    mvkubric generate mv-kubric --address auto --out /data/mv-kubric --keep shards --node-wait 1800
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    headGroupSpec:
      # The head schedules and packs. It generates no scenes.
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          securityContext: &user {runAsUser: 1000, runAsGroup: 1000, fsGroup: 1000, fsGroupChangePolicy: OnRootMismatch}
          containers:
            - name: head
              image: &image registry.example.com/mvkubric:0.3.0
              env: &environment
                - {name: MVKUBRIC_CACHE, value: /data/cache}
                - {name: MVKUBRIC_KERNEL_CACHE, value: /tmp/kernels}
                - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
              resources:
                limits: {cpu: "4", memory: 16Gi}
              volumeMounts: &mounts
                - {name: data, mountPath: /data}
          volumes: &volumes
            - name: data
              persistentVolumeClaim: {claimName: mvkubric}
    workerGroupSpecs:
      # For GPUs, add `nvidia.com/gpu: 1` to the limits of this group, or of a second one.
      - groupName: cpu
        replicas: 8
        minReplicas: 1
        maxReplicas: 8
        rayStartParams: {object-store-memory: "100000000"}
        template:
          spec:
            securityContext: *user
            containers:
              - name: worker
                image: *image
                env: *environment
                resources:
                  limits: {cpu: "16", memory: 32Gi}
                volumeMounts: *mounts
            volumes: *volumes
