// Preloaded into a test's process, this makes chosen system calls on files below one folder fail.
// It sits below Arrow as well as the engine, so no local call can pass it by.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/types.h>

// The headers that declare the functions below are left out, since they redirect some of them.
ssize_t readlink(const char* path, char* target, size_t size);
int dirfd(void* folder);
int raise(int signal);
int usleep(unsigned microseconds);
int rand(void);
enum { kCreate = 0100, kKillSignal = 9 };  // O_CREAT, SIGKILL

// In the order of Fault, in injectors.py.
enum Fault { kOnce, kLasting, kFullDisk, kShort, kEndOfFile, kTimeOut, kLostReply, kKill };
enum Call { kOther = 0, kReads = 1, kTransfers = 2, kTakesSpace = 4 };

static char watched[PATH_MAX];
static enum Fault fault;
static int point;
static atomic_int armed;
static atomic_int calls;
static const char* _Atomic first_hit;
static int longest_delay;
static int is_elsewhere;
static char notes[1 << 18];
static atomic_size_t noted;

void arm(const char* folder, int new_fault, int new_point) {
  snprintf(watched, sizeof watched, "%s", folder);
  fault = new_fault;
  point = new_point;
  calls = 0;
  first_hit = NULL;
  noted = 0;
  armed = 1;
}

// The name of the call at the chosen point, or null if there were not that many.
const char* disarm(void) {
  armed = 0;
  return first_hit;
}

// The calls since `arm`, as many as fit, each a line of its name and path.
const char* calls_made(void) {
  if (noted < sizeof notes) notes[noted] = 0;
  return notes;
}

// Each watched call first waits for a random time up to this, so that processes interleave.
void delay_calls(int microseconds) { longest_delay = microseconds; }

// The engine can no longer tell which machine it is on, and so takes all others to be elsewhere.
void hide_machine(void) { is_elsewhere = 1; }

static void note(const char* name, const char* path) {
  char line[PATH_MAX + 32];
  const size_t size = snprintf(line, sizeof line, "%s %s\n", name, path);
  const size_t at = atomic_fetch_add(&noted, size);
  if (at + size < sizeof notes) memcpy(notes + at, line, size);
}

static int hits(const char* name, int call, const char* path) {
  static const int needed[kKill + 1] = {
      [kFullDisk] = kTakesSpace, [kShort] = kTransfers, [kEndOfFile] = kReads};
  if (is_elsewhere && strcmp(path, "/proc/self/ns/net") == 0) return errno = ENOENT;
  if (!armed || strncmp(path, watched, strlen(watched)) != 0) return 0;
  note(name, path);
  if (longest_delay > 0) usleep(rand() % longest_delay);
  if ((call & needed[fault]) != needed[fault]) return 0;
  const int number = calls++;
  if (number == point) first_hit = name;
  const int is_hit = fault == kOnce ? number == point : number >= point;
  if (is_hit && fault == kKill) raise(kKillSignal);
  if (is_hit) errno = fault == kFullDisk ? ENOSPC : EIO;
  return is_hit;
}

static int hits_open(const char* name, int call, int descriptor) {
  if (!armed) return 0;
  char link[32];
  char path[PATH_MAX] = "";
  snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
  return readlink(link, path, sizeof path - 1) > 0 && hits(name, call, path);
}

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

#define BY_PATH(name, call, parameters, ...) \
  int name parameters { return hits(#name, call, path) ? -1 : REAL(name)(__VA_ARGS__); }

#define BY_DESCRIPTOR(name, call, parameters, ...) \
  int name parameters { return hits_open(#name, call, file) ? -1 : REAL(name)(__VA_ARGS__); }

#define TRANSFER(name, call, parameters, ...)                   \
  ssize_t name parameters {                                     \
    if (hits_open(#name, kTransfers | call, file)) {            \
      if (fault != kShort) return fault == kEndOfFile ? 0 : -1; \
      size -= size / 2;                                         \
    }                                                           \
    return REAL(name)(__VA_ARGS__);                             \
  }

#define OPENING (flags & kCreate ? kTakesSpace : kOther)
BY_PATH(open, OPENING, (const char* path, int flags, int mode), path, flags, mode)
BY_PATH(open64, OPENING, (const char* path, int flags, int mode), path, flags, mode)
BY_PATH(mkostemp, kTakesSpace, (char* path, int flags), path, flags)
BY_PATH(mkdir, kTakesSpace, (const char* path, mode_t mode), path, mode)
BY_PATH(rename, kTakesSpace, (const char* path, const char* to), path, to)
BY_PATH(renameat2, kTakesSpace, (int at, const char* path, int to_at, const char* to, unsigned how),
        at, path, to_at, to, how)
BY_PATH(link, kTakesSpace, (const char* path, const char* to), path, to)
BY_PATH(unlink, kOther, (const char* path), path)
BY_PATH(rmdir, kOther, (const char* path), path)
BY_PATH(stat, kOther, (const char* path, void* out), path, out)
BY_PATH(lstat, kOther, (const char* path, void* out), path, out)
BY_DESCRIPTOR(fstat, kOther, (int file, void* out), file, out)
BY_DESCRIPTOR(fsync, kTakesSpace, (int file), file)
BY_DESCRIPTOR(ftruncate, kTakesSpace, (int file, off_t size), file, size)
BY_DESCRIPTOR(flock, kOther, (int file, int operation), file, operation)
TRANSFER(read, kReads, (int file, void* data, size_t size), file, data, size)
TRANSFER(pread, kReads, (int file, void* data, size_t size, off_t at), file, data, size, at)
TRANSFER(write, kTakesSpace, (int file, void* data, size_t size), file, data, size)
TRANSFER(pwrite, kTakesSpace, (int file, void* data, size_t size, off_t at), file, data, size, at)

// The stat family as Arrow's wheel, built for an older C library, calls it.
int __xstat(int version, const char* path, void* out) { return stat(path, out); }
int __lxstat(int version, const char* path, void* out) { return lstat(path, out); }
int __fxstat(int version, int file, void* out) { return fstat(file, out); }

void* opendir(const char* path) {
  return hits("opendir", kOther, path) ? NULL : REAL(opendir)(path);
}

void* readdir(void* folder) {
  return hits_open("readdir", kOther, dirfd(folder)) ? NULL : REAL(readdir)(folder);
}

// A network filesystem may report a lost write only here. The descriptor is freed regardless.
int close(int file) {
  const int fails = hits_open("close", kOther, file);
  const int result = REAL(close)(file);
  if (fails) errno = EIO;
  return fails ? -1 : result;
}
