# Shows the protections: kubectl logs construct-runc-example
apiVersion: v1
kind: Pod
metadata:
  name: construct-runc-example
spec:
  runtimeClassName: construct-runc
  restartPolicy: Never
  automountServiceAccountToken: false
  containers:
    - name: agent
      image: docker.io/library/busybox:stable
      # The volume that holds the working directory is the project.
      workingDir: /workspace
      volumeMounts:
        - name: workspace
          mountPath: /workspace
      command:
        - sh
        - -c
        - |
          grep -E '^(CapEff|NoNewPrivs|Seccomp):' /proc/self/status
          touch notes.txt && echo "the project is writable"
          touch /etc/notes.txt 2>/dev/null || echo "the image is read-only"
  volumes:
    - name: workspace
      emptyDir: {}
