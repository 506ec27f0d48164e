"""Reading annotations in pixel coordinates, such as COCO and YOLO, and putting them on the map."""
