package testrig

import (
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cortexkit/ck-motor/internal/shell"
)

// Machine is one end of a link: a home directory, an environment, and the processes started there.
// When the test ends they are all killed and the home is removed.
type Machine struct {
	Home string   // fresh, with mode 0700
	Env  []string // the whole environment of Command; nothing is inherited but the client's PATH

	t        T
	dir      string // holds Home and the rig's own files
	uid, gid int
	mark     uint64 // see markArgs
}

// accountName is the name of every machine's account, as ssh and sshd see it.
const accountName = "motor"

func newMachine(t T, uid, gid int, shell string) *Machine {
	t.Helper()
	m := &Machine{t: t, dir: TempDir(t), uid: uid, gid: gid, mark: 1<<40 + rand.Uint64N(1<<50)}
	m.Home = filepath.Join(m.dir, "home")
	Check(t, os.Mkdir(m.Home, 0o700))
	m.own(m.Home)
	m.Env = []string{"HOME=" + m.Home, "USER=" + accountName, "LOGNAME=" + accountName, "SHELL=" + shell}
	WriteFiles(t, m.dir, Files{
		"passwd": fmt.Sprintf("%s:*:%d:%d::%s:%s\n", accountName, uid, gid, m.Home, shell),
		"group":  fmt.Sprintf("%s:*:%d:\n", accountName, gid),
	})
	t.Cleanup(m.KillAll)
	return m
}

// accountEnv makes a C program read this machine's account from the rig's passwd file. OpenSSH takes the
// home and the login shell from there, whatever the environment says.
func (m *Machine) accountEnv() []string {
	return []string{
		"LD_PRELOAD=libnss_wrapper.so",
		"NSS_WRAPPER_PASSWD=" + filepath.Join(m.dir, "passwd"),
		"NSS_WRAPPER_GROUP=" + filepath.Join(m.dir, "group"),
	}
}

// Path returns the absolute path of a slash-separated name in the home.
func (m *Machine) Path(name string) string { return filepath.Join(m.Home, filepath.FromSlash(name)) }

// Write writes files into the home, owned by the machine's account.
func (m *Machine) Write(files Files) {
	m.t.Helper()
	WriteFiles(m.t, m.Home, files)
	for name := range files {
		for path := m.Path(name); len(path) > len(m.Home); path = filepath.Dir(path) {
			m.own(path)
		}
	}
}

// Own gives a whole tree to the machine's account.
func (m *Machine) Own(dir string) {
	m.t.Helper()
	Check(m.t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if err == nil {
			m.own(path)
		}
		return err
	}))
}

func (m *Machine) own(path string) {
	m.t.Helper()
	Check(m.t, os.Lchown(path, m.uid, m.gid))
}

// Setenv sets a variable in Env; an empty value removes it.
func (m *Machine) Setenv(name, value string) {
	m.Env = slices.DeleteFunc(slices.Clone(m.Env), func(pair string) bool { return strings.HasPrefix(pair, name+"=") })
	if value != "" {
		m.Env = append(m.Env, name+"="+value)
	}
}

// Getenv returns a variable of Env.
func (m *Machine) Getenv(name string) string {
	for _, pair := range slices.Backward(m.Env) {
		if value, ok := strings.CutPrefix(pair, name+"="); ok {
			return value
		}
	}
	return ""
}

// Command returns a command that runs under the machine's account, in its home, found on its PATH.
// The process and all that descend from it are among Processes.
func (m *Machine) Command(name string, args ...string) *exec.Cmd {
	words := slices.Concat(m.markArgs(), []string{name}, args)
	cmd := exec.Command(words[0], words[1:]...)
	cmd.Dir = m.Home
	cmd.Env = slices.Clone(m.Env)
	if m.uid != os.Getuid() {
		runAs(cmd, m.uid, m.gid)
	}
	return cmd
}

// Shell runs a bash script that must succeed and returns its stdout without the last newline.
func (m *Machine) Shell(script string) string {
	m.t.Helper()
	return Output(m.t, m.Command("bash", "-c", script))
}

// Quote returns the words as a line for a POSIX shell.
func Quote(words ...string) string { return shell.Join(words...) }
