# The broker base as a StatefulSet, whose pods keep acknowledged appends on volumes of their own.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../broker]
patches:
  - path: stateful-set.yaml
    target: {kind: Deployment, name: gazette-broker}
    options: {allowKindChange: true}
