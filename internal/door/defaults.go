package door

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cortexkit/ck-motor/internal/client"
	"github.com/cortexkit/ck-motor/internal/config"
	"github.com/cortexkit/ck-motor/internal/contract"
)

// ApplyDefaults adds to req what the checkout's .motor.jsonc asks for and what the user's config grants
// to its repository. Both roots are canonical. It is for the owner's own runs, never for another module's.
func ApplyDefaults(req *client.Request, user *config.Client, workspace, repositoryRoot string) error {
	path := filepath.Join(workspace, config.ProjectFile)
	project, err := config.LoadProject(path)
	if err != nil {
		return err
	}
	grants := user.Grants(workspace, repositoryRoot)
	if grants.Net {
		req.Job.Network = contract.Outbound
	}
	req.Include = slices.Concat(req.Include, grants.Include)
	req.Job.Return = slices.Concat(req.Job.Return, project.Return)

	var siblings []string
	for _, sibling := range slices.Concat(req.Siblings, grants.Siblings) {
		canonical, err := filepath.EvalSymlinks(sibling)
		if err != nil {
			return fmt.Errorf("sibling %s: %w", sibling, err)
		}
		siblings = append(siblings, canonical)
	}
	for _, written := range project.Siblings {
		sibling, err := projectSibling(written, workspace, repositoryRoot)
		if err != nil {
			return fmt.Errorf("%s names the sibling %s, which is not there; clone it, or take it out of the file", path, written)
		}
		nearby := below(sibling, filepath.Dir(workspace)) || below(sibling, filepath.Dir(repositoryRoot))
		if !nearby && !slices.Contains(siblings, sibling) {
			return fmt.Errorf(`%s names the sibling %s, which is outside the repository's parent directory; to allow it, put `+
				`"repositories": {%q: {"siblings": [%[2]q]}} in %[4]s`, path, sibling, repositoryRoot, config.ClientPath())
		}
		siblings = append(siblings, sibling)
	}
	slices.Sort(siblings)
	req.Siblings = slices.Compact(siblings)
	return nil
}

// projectSibling looks beside the checkout first, as the project's build will, and then beside the main checkout.
func projectSibling(written, workspace, repositoryRoot string) (string, error) {
	if filepath.IsAbs(written) {
		return filepath.EvalSymlinks(written)
	}
	if sibling, err := filepath.EvalSymlinks(filepath.Join(workspace, written)); err == nil {
		return sibling, nil
	}
	return filepath.EvalSymlinks(filepath.Join(repositoryRoot, written))
}

func below(path, dir string) bool {
	separator := string(filepath.Separator)
	return strings.HasPrefix(path, strings.TrimSuffix(dir, separator)+separator)
}
