package servers

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"
)

// find looks on PATH, where scripts/need installs, and where Debian keeps PostgreSQL.
func find(program string) (string, error) {
	cache := cmp.Or(os.Getenv("XDG_CACHE_HOME"), filepath.Join(os.Getenv("HOME"), ".cache"))
	debian, _ := filepath.Glob("/usr/lib/postgresql/*/bin/" + program) // the pattern is valid
	for _, place := range append([]string{program, filepath.Join(cache, "hotset", "bin", program)}, debian...) {
		if path, err := exec.LookPath(place); err == nil {
			if program == "postgres" { // initdb lies beside the real file
				return filepath.EvalSymlinks(path)
			}
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is not installed: run scripts/need %[1]s at the root of the repository", program)
}

// confine gives cmd a folder, a user unless that is nil, and a process group that Ctrl-C does not reach.
func confine(cmd *exec.Cmd, dir string, user *syscall.Credential) {
	cmd.Dir, cmd.SysProcAttr = dir, &syscall.SysProcAttr{Setpgid: true, Credential: user}
	cmd.Env = append(cmd.Environ(), "LC_ALL=C") // both servers refuse a locale that is not installed
}

// leash runs its arguments, and interrupts them when its input closes. Only
// this process holds the other end, so a server ends with it, even after SIGKILL.
const leash = `exec 3<&0; (read -r _ <&3; kill -INT 0) & exec "$@" 3<&-`

type process struct {
	cmd   *exec.Cmd
	log   string
	ended chan struct{}
}

func start(dir string, user *syscall.Credential, argv ...string) (*process, error) {
	log, err := os.CreateTemp(dir, "*.log")
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd := exec.Command("sh", append([]string{"-c", leash, "sh"}, argv...)...)
	confine(cmd, dir, user)
	cmd.Stdout, cmd.Stderr = log, log
	if _, err := cmd.StdinPipe(); err != nil { // Wait closes it
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p := &process{cmd: cmd, log: log.Name(), ended: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // the log says more
		close(p.ended)
	}()
	return p, nil
}

// await polls until ready returns nil.
func (p *process) await(ctx context.Context, ready func() error) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for {
		err := ready()
		if err == nil {
			return nil
		}
		select {
		case <-time.After(20 * time.Millisecond):
			continue
		case <-ctx.Done():
		case <-p.ended:
		}
		log, _ := os.ReadFile(p.log)
		return fmt.Errorf("a server did not start: %w\n%s", err, log)
	}
}

func (p *process) stop(signal os.Signal) {
	if p != nil {
		_ = p.cmd.Process.Signal(signal) // it may have ended
		<-p.ended
	}
}
