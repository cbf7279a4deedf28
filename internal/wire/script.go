package wire

import (
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"
)

// A Script is sent by EVALSHA, and by EVAL to a server that lacks it. It never
// needs SCRIPT LOAD, which proxies refuse.
type Script struct{ sha any }

var sources sync.Map // SHA-1 to source

// NewScript registers a Lua script for the life of the process.
func NewScript(src string) *Script {
	s := &Script{sha: redis.NewScript(src).Hash()}
	sources.Store(s.sha, src)
	return s
}

// SHA returns the digest, for building an EVALSHA with a typed reply.
func (s *Script) SHA() string { return s.sha.(string) }

// Cmd returns a command that runs the script on at least one key.
func (s *Script) Cmd(numKeys int, keysThenArgs ...any) *redis.Cmd {
	args := make([]any, 0, 3+len(keysThenArgs))
	args = append(args, "evalsha", s.sha, numKeys)
	return redis.NewCmd(background, append(args, keysThenArgs...)...)
}

// sendSource turns the EVALSHA of a Script into its EVAL, and reports whether cmd was one.
func sendSource(cmd redis.Cmder) bool {
	if cmd.Name() != "evalsha" {
		return false
	}
	args := cmd.Args()
	src, ok := sources.Load(args[1])
	if ok {
		args[0], args[1] = "eval", src
	}
	return ok
}

var scriptCall = regexp.MustCompile(`redis\.p?call\(['"](\w+)`)

// callsOf lists the commands that the Script run by cmd may call.
func callsOf(cmd redis.Cmder) string {
	src := cmd.Args()[1]
	if registered, ok := sources.Load(src); ok {
		src = registered
	}
	text, _ := src.(string)
	var names []string
	for _, match := range scriptCall.FindAllStringSubmatch(text, -1) {
		names = append(names, strings.ToUpper(match[1]))
	}
	slices.Sort(names)
	return strings.Join(slices.Compact(names), ", ")
}
