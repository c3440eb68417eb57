package cache

import "path"

// warmGo compiles all that the packages, their tests and the module's tools import,
// which a package that does not build must not stop. Then come what vet learns of
// each import, once with the checks of `go test` and once with all, and those of
// the toolchain's programs that go compiles only when a build or test first uses them.
const warmGo = `go list -e -deps -test -export ./... >/dev/null && {
whole=$(go list -e -f '{{if not .Incomplete}}{{.ImportPath}}{{end}}' ./...)
go test -exec true $whole; go vet $whole; go list -e -deps -export tool
for program in covdata nm test2json; do go tool -n $program; done; true; }`

func golang() *ecosystem {
	return &ecosystem{
		tool: "go", markers: []string{"go.mod"}, pins: []string{"go.sum"}, joiners: []string{"go.work", "go.work.sum"},
		vendored: holds("vendor/modules.txt"),
		stores:   []string{"go/pkg/mod"},
		plan:     planGo,
		warm:     warmGo,
	}
}

// planGo hands go the module files as they are, since none can name code to
// run. It takes those of every checkout, which replacements and workspaces
// refer to. The account's GOPROXY says where modules come from, less its fallback
// to whatever host a module's path names, which may be on the runner's network.
func planGo(u unit, from checkouts) (recipe, error) {
	if sum, _ := u.dir.Child("go.sum"); sum.Size == 0 && !u.isJoined {
		return recipe{}, nil
	}
	r := recipe{
		files: map[string][]byte{},
		// A go.work above may or may not list the module, so both readings are fetched.
		// An empty GOFLAGS would leave those of go's env file in force.
		script: `proxies=$(go env GOPROXY) || exit
export GOFLAGS=' ' GOPROXY="${proxies%[,|]direct}"
if [ -z "$(go env GOWORK)" ]; then go mod download; elif go mod download; then GOWORK=off go mod download || :; else GOWORK=off go mod download; fi`,
	}
	for _, root := range from {
		for _, name := range find(root.Tree, "go.mod", "go.sum", "go.work", "go.work.sum") {
			content, err := root.read(name)
			if err != nil {
				return r, err
			}
			r.files[path.Join(root.Path, name)] = content
		}
	}
	return r, nil
}
