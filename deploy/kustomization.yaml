# kubectl apply --kustomize deploy
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - kubernetes/statefulset.yaml
  - kubernetes/services.yaml
  - kubernetes/disruption-budget.yaml
images:
  - {name: llm-policy-gateway, newName: registry.example.com/llm-policy-gateway, newTag: replace-me}
configMapGenerator:
  - name: gateway-policy
    files: [policy/gateway.yaml, policy/traffic.yaml]
    # The pods reload an edited policy, and a new name would restart them.
    options: {disableNameSuffixHash: true}
