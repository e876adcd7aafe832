/* Calls an export once: `driver THREADS ARGUMENT...`, each a number or @FILE.
 *
 * An array ends at a page that may not be touched, and is written back to its file.
 */

#define _GNU_SOURCE
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#define JOINED(a, b) a##b
#define OWN(name, suffix) JOINED(name, suffix)
#define EIGHT(x, n) x[n], x[n + 1], x[n + 2], x[n + 3], x[n + 4], x[n + 5], x[n + 6], x[n + 7]
#define WORDS intptr_t, intptr_t, intptr_t, intptr_t, intptr_t, intptr_t, intptr_t, intptr_t

enum { MOST = 24, PAGE = 65536 };

/* Pointers and integers are passed alike, and a callee ignores what it does not take. */
int NAME(WORDS, WORDS, WORDS);
const char *OWN(NAME, _error)(void);
void OWN(NAME, _set_threads)(int count);

int main(int argc, char **argv) {
  intptr_t words[MOST] = {0};
  size_t sizes[MOST];
  FILE *files[MOST] = {0};
  if (argc - 2 > MOST) abort();
  for (int i = 0; i < argc - 2; i++) {
    words[i] = atol(argv[i + 2]);
    if (argv[i + 2][0] != '@') continue;
    if (!(files[i] = fopen(argv[i + 2] + 1, "r+b")) || fseek(files[i], 0, SEEK_END)) abort();
    sizes[i] = (size_t)ftell(files[i]);
    size_t room = (sizes[i] + PAGE - 1) / PAGE * PAGE;
    char *pages = mmap(NULL, room + PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mprotect(pages + room, PAGE, PROT_NONE)) abort();
    words[i] = (intptr_t)(pages + room - sizes[i]);
    rewind(files[i]);
    if (fread((void *)words[i], 1, sizes[i], files[i]) != sizes[i]) abort();
  }
  OWN(NAME, _set_threads)(atoi(argv[1]));
  int status = NAME(EIGHT(words, 0), EIGHT(words, 8), EIGHT(words, 16));
  for (int i = 0; i < MOST; i++) {
    if (!files[i]) continue;
    rewind(files[i]);
    if (fwrite((void *)words[i], 1, sizes[i], files[i]) != sizes[i] || fclose(files[i])) abort();
  }
  if (status) fputs(OWN(NAME, _error)(), stdout);
  return status ? 3 : 0;
}
