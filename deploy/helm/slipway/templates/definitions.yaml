{{/* Written by `make deploy-files` from src/slipway/install. */}}
{{- if .Values.components.trainingoperator }}
---
{{ .Files.Get "definitions/pytorchjobs.yaml" }}
{{- end }}
{{- if .Values.components.trainingoperator }}
---
{{ .Files.Get "definitions/tfjobs.yaml" }}
{{- end }}
{{- if .Values.components.trainingoperator }}
---
{{ .Files.Get "definitions/xgboostjobs.yaml" }}
{{- end }}
{{- if .Values.components.trainingoperator }}
---
{{ .Files.Get "definitions/jaxjobs.yaml" }}
{{- end }}
{{- if .Values.components.trainingoperator }}
---
{{ .Files.Get "definitions/paddlejobs.yaml" }}
{{- end }}
{{- if .Values.components.trainingoperator }}
---
{{ .Files.Get "definitions/mpijobs.yaml" }}
{{- end }}
{{- if .Values.components.trainer }}
---
{{ .Files.Get "definitions/trainingruntimes.yaml" }}
{{- end }}
{{- if .Values.components.trainer }}
---
{{ .Files.Get "definitions/clustertrainingruntimes.yaml" }}
{{- end }}
{{- if .Values.components.trainer }}
---
{{ .Files.Get "definitions/trainjobs.yaml" }}
{{- end }}
{{- if .Values.components.kserve }}
---
{{ .Files.Get "definitions/inferenceservices.yaml" }}
{{- end }}
{{- if .Values.components.kserve }}
---
{{ .Files.Get "definitions/llminferenceservices.yaml" }}
{{- end }}
{{- if .Values.components.kserve }}
---
{{ .Files.Get "definitions/inferencegraphs.yaml" }}
{{- end }}
{{- if .Values.components.kserve }}
---
{{ .Files.Get "definitions/servingruntimes.yaml" }}
{{- end }}
{{- if .Values.components.kserve }}
---
{{ .Files.Get "definitions/clusterservingruntimes.yaml" }}
{{- end }}
{{- if .Values.components.kserve }}
---
{{ .Files.Get "definitions/clusterstoragecontainers.yaml" }}
{{- end }}
{{- if .Values.components.kserve }}
---
{{ .Files.Get "definitions/llminferenceserviceconfigs.yaml" }}
{{- end }}
{{- if .Values.components.application }}
---
{{ .Files.Get "definitions/applications.yaml" }}
{{- end }}
{{- if .Values.components.datasciencecluster }}
---
{{ .Files.Get "definitions/datascienceclusters.yaml" }}
{{- end }}
