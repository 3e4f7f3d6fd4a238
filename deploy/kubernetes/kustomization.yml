apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - statefulset.yml
  - services.yml

# A changed config gets a new name, so the replicas restart one by one.
configMapGenerator:
  - name: shoal-verifier
    files: [verifier.toml]

# Set newName to where you pushed the image.
images:
  - name: shoal
    newName: shoal
    newTag: 0.1.0
