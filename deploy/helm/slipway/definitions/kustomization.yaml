# Written by `make deploy-files` from src/slipway/install.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- pytorchjobs.yaml
- tfjobs.yaml
- xgboostjobs.yaml
- jaxjobs.yaml
- paddlejobs.yaml
- mpijobs.yaml
- trainjobs.yaml
- inferenceservices.yaml
- llminferenceservices.yaml
- inferencegraphs.yaml
- trainingruntimes.yaml
- clustertrainingruntimes.yaml
- servingruntimes.yaml
- clusterservingruntimes.yaml
- clusterstoragecontainers.yaml
- llminferenceserviceconfigs.yaml
- applications.yaml
- datascienceclusters.yaml
