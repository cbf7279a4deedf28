package sketch

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/redis/go-redis/v9"

	"github.com/hotset-cache/hotset/internal/wire"
)

const pageBlocks = 127 // with its trailer, a page just fits an 8 KB allocation

// pageScript returns a guarded script on the page KEYS[2], which is whole if the
// trailer ARGV[3] stands at offset ARGV[2]. Its own arguments follow.
func pageScript(body string) *wire.Script {
	return guarded(`
local whole = redis.call('GETRANGE', KEYS[2], ARGV[2], 1048575) == ARGV[3]` + body)
}

// What a page script answers, unless it has bytes to return.
const (
	pageLost     = int64(0)
	pageConflict = int64(2)
)

var (
	checkScript = pageScript(`
return whole and 1 or 0`)

	// ARGV[4:]: first and last byte.
	readScript = pageScript(`
return whole and redis.call('GETRANGE', KEYS[2], ARGV[4], ARGV[5]) or 0`)

	// ARGV[4:]: bit offsets.
	setBitsScript = pageScript(`
if not whole then return 0 end
for i = 4, #ARGV do redis.call('SETBIT', KEYS[2], ARGV[i], '1') end
return 1`)

	// ARGV[4:]: the bits as they were read, and as they are to be.
	rewriteScript = pageScript(`
if not whole then return 0 end
if redis.call('GETRANGE', KEYS[2], 0, #ARGV[4] - 1) ~= ARGV[4] then return 2 end
redis.call('SETRANGE', KEYS[2], 0, ARGV[5])
return 1`)

	// A page that is whole is kept: extra bits can never deny a key.
	makeScript = pageScript(`
if not whole then
  redis.call('UNLINK', KEYS[2])
  redis.call('SETRANGE', KEYS[2], ARGV[2], ARGV[3])
end
if redis.call('PTTL', KEYS[1]) < 0 then return redis.call('PERSIST', KEYS[2]) end
return redis.call('PEXPIREAT', KEYS[2], string.format('%.0f', redis.call('PEXPIRETIME', KEYS[1])))`)

	removeScript = guarded(`
return redis.call('UNLINK', KEYS[2])`)
)

func (s shape) pages() int { return (int(s.blocks) + pageBlocks - 1) / pageBlocks }

// pageSize leaves out the trailer.
func (s shape) pageSize(page int) int {
	return min(pageBlocks, int(s.blocks)-page*pageBlocks) * blockSize
}

func (s *bloomStore) pageKey(page int) string { return s.key + ":" + strconv.Itoa(page) }

func (s *bloomStore) onPage(script *wire.Script, m *manifest, page int, args ...any) redis.Cmder {
	return script.Cmd(2, append([]any{s.key, s.pageKey(page), m.text, m.pageSize(page), m.trailer}, args...)...)
}

// onEachPage reports whether the script found no page lost.
func (s *bloomStore) onEachPage(ctx context.Context, script *wire.Script, m *manifest, write bool) (whole bool, err error) {
	whole = true
	for first := 0; first < m.pages(); first += commandsPerSend {
		cmds := make([]redis.Cmder, min(commandsPerSend, m.pages()-first))
		for i := range cmds {
			cmds[i] = s.onPage(script, m, first+i)
		}
		if err := s.run(ctx, write, cmds...); err != nil {
			return false, err
		}
		whole = whole && !slices.ContainsFunc(cmds, func(cmd redis.Cmder) bool { return reply(cmd) == pageLost })
	}
	return whole, nil
}

func (s *bloomStore) intact(ctx context.Context, m *manifest) (bool, error) {
	return s.onEachPage(ctx, checkScript, m, false)
}

func (s *bloomStore) makePages(ctx context.Context, m *manifest) error {
	if err := s.removeStrays(ctx, m); err != nil {
		return err
	}
	_, err := s.onEachPage(ctx, makeScript, m, true)
	return err
}

func (s *bloomStore) removePages(ctx context.Context, m *manifest) error {
	if _, err := s.onEachPage(ctx, removeScript, m, true); err != nil {
		return err
	}
	return s.removeStrays(ctx, m)
}

// removeStrays removes the pages past m's end, which a larger filter leaves when
// Redis loses its manifest.
func (s *bloomStore) removeStrays(ctx context.Context, m *manifest) error {
	for page, n := m.pages(), 4; ; n = min(2*n, commandsPerSend) {
		cmds := make([]redis.Cmder, n)
		for i := range cmds {
			cmds[i] = removeScript.Cmd(2, s.key, s.pageKey(page), m.text)
			page++
		}
		err := s.run(ctx, true, cmds...)
		if err != nil || !slices.ContainsFunc(cmds, func(cmd redis.Cmder) bool { return reply(cmd) != pageLost }) {
			return err
		}
	}
}

func (s *bloomStore) has(ctx context.Context, m *manifest, hash uint64) (bool, error) {
	if m.state != complete {
		return true, s.confirm(ctx, m)
	}
	var probes [maxRounds]probe
	cmds := make([]redis.Cmder, m.rounds)
	for round := range cmds {
		i, p := m.locate(hash)
		first := int(i%pageBlocks) * blockSize
		cmds[round] = s.onPage(readScript, m, int(i/pageBlocks), first, first+blockSize-1)
		probes[round], hash = p, uint64(p)
	}
	if err := s.run(ctx, false, cmds...); err != nil {
		return true, err
	}
	for round, cmd := range cmds {
		data, _ := reply(cmd).(string)
		if len(data) != blockSize {
			return true, s.lostPage()
		}
		if b := decodeBlock([]byte(data)); !b.has(probes[round]) {
			return false, nil
		}
	}
	return true, nil
}

func (s *bloomStore) lostPage() error {
	return fmt.Errorf("%w: Bloom filter %q lacks a page, and needs a Fill", ErrLost, s.key)
}
