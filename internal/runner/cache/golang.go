package cache

import "path"

func golang() *ecosystem {
	return &ecosystem{
		tool: "go", marker: "go.mod", pins: []string{"go.sum"},
		vendored: holds("vendor/modules.txt"),
		stores:   []string{"go/pkg/mod"},
		plan:     planGo,
		warm:     "go build ./... && go test -exec true ./...",
	}
}

// planGo hands go the module files as they are, since none can name code to
// run. It takes those of every checkout, which replacements and workspaces
// refer to. The account's GOPROXY says where modules come from, less its fallback
// to whatever host a module's path names, which may be on the runner's network.
func planGo(u unit, from checkouts) (recipe, error) {
	if sum, _ := u.dir.Child("go.sum"); sum.Size == 0 {
		return recipe{}, nil
	}
	r := recipe{
		files: map[string][]byte{},
		// A go.work above may or may not list the module, so both readings are fetched.
		script: `proxies=$(go env GOPROXY) || exit
export GOFLAGS= GOPROXY="${proxies%[,|]direct}"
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
