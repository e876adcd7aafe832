/* Calls an export for each line of arguments, which are numbers or @FILE, and prints the status.
 *
 * An array ends at a page that may not be touched, and is written back to its file.
 */

#define _GNU_SOURCE
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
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

static void call(char *line) {
  intptr_t words[MOST] = {0};
  size_t sizes[MOST], rooms[MOST];
  FILE *files[MOST] = {0};
  int i = 0;
  for (char *word = strtok(line, " \n"); word; word = strtok(NULL, " \n"), i++) {
    if (i == MOST) abort();
    words[i] = atol(word);
    if (*word != '@') continue;
    if (!(files[i] = fopen(word + 1, "r+b")) || fseek(files[i], 0, SEEK_END)) abort();
    sizes[i] = (size_t)ftell(files[i]);
    rooms[i] = (sizes[i] + PAGE - 1) / PAGE * PAGE;
    int flags = MAP_PRIVATE | MAP_ANONYMOUS;
    char *pages = mmap(NULL, rooms[i] + PAGE, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (mprotect(pages + rooms[i], PAGE, PROT_NONE)) abort();
    words[i] = (intptr_t)(pages + rooms[i] - sizes[i]);
    rewind(files[i]);
    if (fread((void *)words[i], 1, sizes[i], files[i]) != sizes[i]) abort();
  }
  int status = NAME(EIGHT(words, 0), EIGHT(words, 8), EIGHT(words, 16));
  while (i--) {
    if (!files[i]) continue;
    rewind(files[i]);
    if (fwrite((void *)words[i], 1, sizes[i], files[i]) != sizes[i] || fclose(files[i])) abort();
    munmap((char *)words[i] + sizes[i] - rooms[i], rooms[i] + PAGE);
  }
  printf("%d %s%c", status, status ? OWN(NAME, _error)() : "", 0);
  fflush(stdout);
}

int main(void) {
  OWN(NAME, _set_threads)(2);
  for (char line[4096]; fgets(line, sizeof line, stdin);) call(line);
  return 0;
}
