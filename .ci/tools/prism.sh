# Prism, Beam's default runner. Beam would download it from GitHub.
command -v go >/dev/null || { conda_forge go && PATH=$PREFIX/env/bin:$PATH; }
GOBIN=$PREFIX CGO_ENABLED=0 go install -gcflags=all=-dwarf=false -ldflags='-s -w' \
  github.com/apache/beam/sdks/v2/go/cmd/prism@v2.79.0
provide PBSTREAM_PRISM "$PREFIX/prism"
