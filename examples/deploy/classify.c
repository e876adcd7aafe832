/* Prints the five likeliest classes of an image, by a network that was exported as `net`.
 *
 * It reads a 224 x 224 binary PPM from standard input. docs/deploying.md says how to build it.
 */

#include <stdio.h>

#include "net.h"

enum { SIDE = 224, PIXELS = SIDE * SIDE, CLASSES = 1000 };

int main(void) {
  static const float mean[] = {0.485f, 0.456f, 0.406f}, deviation[] = {0.229f, 0.224f, 0.225f};
  static unsigned char pixels[PIXELS][3];
  static float image[3][PIXELS], scores[CLASSES];
  int width, height, white;

  if (scanf("P6 %5d %5d %5d%*c", &width, &height, &white) != 3 || width != SIDE ||
      height != SIDE || white != 255 || fread(pixels, 3, PIXELS, stdin) != PIXELS) {
    fprintf(stderr, "the input must be a binary PPM of %d x %d pixels\n", SIDE, SIDE);
    return 2;
  }
  for (int colour = 0; colour < 3; colour++)
    for (int i = 0; i < PIXELS; i++)
      image[colour][i] = (pixels[i][colour] / 255.f - mean[colour]) / deviation[colour];

  if (net(image[0], scores)) {
    fprintf(stderr, "%s\n", net_error());
    return 1;
  }

  for (int place = 0; place < 5; place++) {
    int best = 0;
    for (int i = 1; i < CLASSES; i++) best = scores[i] > scores[best] ? i : best;
    printf("class %d: %.3f\n", best, scores[best]);
    scores[best] = -1e30f;
  }
  return 0;
}
