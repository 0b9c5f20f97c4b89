# `loaderbench train` on two nodes, for Kubeflow Trainer 2.3. No cluster has run it.
#
# 1. Build the Dockerfile with your vendor's torch, and name the image below.
# 2. Create a ReadWriteMany volume claim called `loaderbench`. For your own data, put it there and add --data to `args`.
# 3. Keep the resource that matches --device, and set numProcPerNode to its count. It needs the vendor's device plugin.
# 4. Run `kubectl apply -f deploy/trainjob.yaml`.
#
# 4 cores and 8 GiB are the least for one device. The number of workers follows that CPU limit.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: loaderbench-train
spec:
  runtimeRef:
    name: torch-distributed
  trainer:
    # Your own image, with the vendor's torch and loaderbench[yolo]
    image: registry.example.com/loaderbench:latest
    numNodes: 2
    numProcPerNode: 1 # one for each device below
    # The runtime gives torchrun the nodes and the address in PET_* variables.
    command: [torchrun, -m, bench]
    args: [train, --device, xpu, --encoder, yolov8n, --epochs, "2", --size, "640", --out, /mnt/loaderbench/results]
    resourcesPerNode:
      requests:
        cpu: "4"
        memory: 8Gi
      limits:
        cpu: "4"
        memory: 8Gi
        # Keep the one that matches --device.
        gpu.intel.com/i915: "1" # xpu; gpu.intel.com/xe for cards on the xe driver
        # nvidia.com/gpu: "1" # cuda
        # huawei.com/Ascend910: "1" # npu
  runtimePatches:
    - manager: loaderbench
      trainingRuntimeSpec:
        template:
          spec:
            replicatedJobs:
              - name: node
                template:
                  spec:
                    template:
                      spec:
                        containers:
                          - name: node
                            volumeMounts:
                              - { name: shm, mountPath: /dev/shm }
                              - { name: files, mountPath: /mnt/loaderbench }
                        volumes:
                          # A container's own 64 MiB is too small for DataLoader's workers. This counts as memory.
                          - name: shm
                            emptyDir: { medium: Memory, sizeLimit: 2Gi }
                          # ReadWriteMany, for your data set and the reports
                          - name: files
                            persistentVolumeClaim: { claimName: loaderbench }
